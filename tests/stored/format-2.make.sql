-- What a release with format 2 ran to make format-2.sql and format-2.home.sql.
attach 'example.db' as a;
create table source@a (code text primary key, email text);
insert into source@a values ('A', 'a@example.com'), ('B', 'b@example.com');
create table contacts@a (id integer primary key, email text);
insert into contacts@a values (7, 'a@example.com');
sync source@a to contacts@a with insert or update or delete match by $$ select id from contacts where email = #email# $$ named contacts;
sync source@a and mirror@a with insert or update or delete named both;

create task note as create or replace table noted as from changes;
sync (select 1 as id, true as flag, 1.50 as price, 1e30::decimal(38, 0) as long, 0.5::real as half, 0.1::double as tenth, 'é' as text,
    '[1]'::json as list, '\x00'::blob as bytes, date '2020-01-02' as day, time '10:00' as clock, timestamp '2020-01-02 10:00' as stamp)
to every_type@a identified by id named feed track datetime stamp keep ids once keep undo task note mode database;
create job nightly description 'An example' schedule '30 2 * * *' time zone 'Europe/Amsterdam' on error stop as create table ran as select 1 as n;
create job often every 5 minutes on worker 'one' notify 'ops@example.com' as select 1;

sync (select 1 as id) to watched@a identified by id;
sync watched@a to follower@a with insert or update or delete named watch track changes using triggers;
insert into watched@a values (2);
