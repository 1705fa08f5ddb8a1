-- Leavers are marked instead of deleted, and only one country is synced.
create table staff as from (values
    (1, 'Ada', 'Lovelace', {'country': 'UK'}),
    (2, 'Emmy', 'Noether', {'country': 'DE'})) t (no, first, last, address);
create table directory (id integer primary key, name text, left_at timestamp);
insert into directory values (3, 'Alan Turing', null);

sync staff to directory
with insert or update or delete set left_at = now()
map id = no, name = first || ' ' || last
where address.country = 'UK';

select * from directory order by id;
