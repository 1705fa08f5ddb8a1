-- What a release with format 1 ran to make format-1.sql and format-1.home.sql.
attach 'example.db' as a;
create table source@a (code text primary key, email text);
insert into source@a values ('A', 'a@example.com'), ('B', 'b@example.com');
create table contacts@a (id integer primary key, email text);
insert into contacts@a values (7, 'a@example.com');
sync source@a to contacts@a with insert or update or delete match by $$ select id from contacts where email = #email# $$ named contacts;
sync source@a and mirror@a with insert or update or delete named both;
