//! The peer-to-peer transport.
