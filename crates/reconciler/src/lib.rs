//! Decides and carries out what happens to each path of a LiveSync vault.
