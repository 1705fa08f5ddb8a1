-- Rows 1 and 2 are gone from the source, 3 and 4 have changed, and seven are new.
create table sourcetable as select range as id, 'new' as state from range(3, 14);
create table targettable as select range as id, if(range < 5, 'old', 'new') as state from range(1, 7);

sync sourcetable
to   targettable
with insert exit after 5 rows
or   update exit after 5 rows
or   delete exit after 5 rows
identified
by   id;

-- Two inserts were deferred; the next run makes them.
select * from targettable order by id;
