//! The order of steps when a device joins a LiveSync database.
