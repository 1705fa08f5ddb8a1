-- Fails a build if a table has drifted from the file in the repository: exit status 3, and the differences as Markdown.
--     syncql --check --format markdown samples/jobs/drift_check.sql
-- These two stand in for `attach '${env:DATABASE_URL}' as live (read_only = true)` and for 'rates.csv'.
create table live_rates as from (values ('NL', 21.0), ('DE', 16.0), ('XX', 0.0)) t (country, percent);
create table reviewed_rates as from (values ('NL', 21.0), ('DE', 19.0), ('FR', 20.0)) t (country, percent);

compare reviewed_rates to live_rates identified by country;
