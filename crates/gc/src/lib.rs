//! Garbage collection of the chunks that no LiveSync file needs.
