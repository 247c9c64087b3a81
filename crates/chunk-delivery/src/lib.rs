//! Waits for LiveSync chunks only while something can still deliver them.
