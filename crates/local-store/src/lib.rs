//! A CouchDB-style document store on sled and append-only packs.
