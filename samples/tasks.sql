-- Each change of a name is followed up, in groups of up to 20 rows.
create table people as from (values (1, 'Byron'), (2, 'Noether')) t (id, name);
create table renames (id integer, was text, now text);
sync people to directory identified by id;

create or replace task sample_renames as
    insert into renames select id, old.name, name from changes where operation = 'update';
update people set name = 'Lovelace' where id = 1;
sync people to directory task sample_renames mode bulk;
run tasks;
select * from renames;
drop task sample_renames;
