//! A headless Self-hosted LiveSync client as a library.
