//! The LiveSync handshake, and pulling and publishing revisions.
