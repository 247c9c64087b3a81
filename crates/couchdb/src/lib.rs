//! A CouchDB client on hyper for LiveSync peers.
