-- How many seconds the server's clock was ahead of the database's, when that last answered quickly enough to tell.
ALTER TABLE servers ADD clock_ahead float8;
