//! The life cycle of a LiveSync database during a fetch or a rebuild.
