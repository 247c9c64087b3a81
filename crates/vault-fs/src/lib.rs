//! An Obsidian vault on the file system, changed atomically and durably.
