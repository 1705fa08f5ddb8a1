-- Staging gets all of production but its secrets, with e-mail addresses masked.
attach 'sqlite::memory:' as production;
attach 'sqlite::memory:' as staging;

create table users@production (id integer primary key, email text not null unique, password_hash text);
create table orders@production (id integer primary key, user_id integer references users, total decimal(9,2));
create table sessions@production (token text primary key);
insert into users@production values (1, 'ada@engines.example', 'x1'), (2, 'emmy@rings.example', 'x2');
insert into orders@production values (10, 1, 25.00), (11, 2, 7.50);

sync *@production to *@staging except sessions
with insert or update or delete
map users.email = 'user' || id || '@staging.invalid', users.password_hash = null;

select * from users@staging join orders@staging on user_id = users.id;
