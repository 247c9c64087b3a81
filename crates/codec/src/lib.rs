//! The Self-hosted LiveSync wire format: splitting, ids, compression, encryption and settings.
