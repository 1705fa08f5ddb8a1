-- A copy of a whole database, with its foreign keys and without its addresses.
attach 'sqlite::memory:' as production;
attach 'sqlite::memory:' as staging;
create table customers@production (id integer primary key, email text not null);
create table orders@production (id integer primary key, customer integer references customers (id));
insert into customers@production values (1, 'ada@example.com');
insert into orders@production values (10, 1);

sync *@production to *@staging with insert or update or delete map customers.email = md5(email);

select * from orders@staging join customers@staging on customers.id = customer;
