//! A single-node server for the part of the CouchDB API that LiveSync peers use.
