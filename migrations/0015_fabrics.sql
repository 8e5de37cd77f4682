-- The uplinks of a leaf or a pod keep one book, in link_minutes and link_records. The minutes that still have their
-- samples are summarised again, so that they have such books too.
INSERT INTO minutes_due (minute, shard, due_at)
SELECT DISTINCT date_bin('1 minute', start, 'epoch'), -1, now() FROM summaries WHERE kind = 'attendance' AND seconds = 60;
