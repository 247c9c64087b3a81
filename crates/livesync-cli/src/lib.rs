//! Sync an Obsidian vault with Self-hosted LiveSync from the command line.
