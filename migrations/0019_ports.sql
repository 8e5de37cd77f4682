-- All of a record's claims by protocol and port. A record from before has none, and its bytes show as not recorded.
ALTER TABLE link_records ADD rest_7 bytea;
