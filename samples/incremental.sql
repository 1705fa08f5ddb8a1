-- Each run reads only the rows from the last one's mark on.
create table events as
select range as id, 'new' as state, timestamp '2026-01-01' + to_hours(range) as modified from range(1000);
sync events to archive identified by id named archive track datetime modified lookback interval '1 hour';

update events set state = 'closed', modified = timestamp '2026-03-01' where id = 5;
sync events to archive identified by id named archive track datetime modified lookback interval '1 hour';
select name, last_datetime from marks@syncql;
