//! Fast Fetch: a CouchDB changes feed read in finite, durably checkpointed pages.
