//! Three-way merges of text and JSON that decline rather than guess.
