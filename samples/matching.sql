-- The two systems number their contacts differently, so rows are matched by address.
attach 'sqlite::memory:' as erp;
create table contacts@erp (id integer primary key, email text, name text);
insert into contacts@erp values (500, 'ada@example.com', 'A. Lovelace');
create table leads as from (values (1, 'ADA@example.com', 'Ada'), (2, 'emmy@example.com', 'Emmy')) t (no, email, name);

sync leads to contacts@erp
identified by no
match by $$ select id from contacts where lower(email) = lower(#email#) $$;

select * from contacts@erp;
