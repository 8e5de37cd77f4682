-- How often a switch has been seen to send its counters, if that is less often than it is asked to.
ALTER TABLE switch_traits ADD COLUMN interval_ms integer;
