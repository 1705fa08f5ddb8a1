-- Each update is logged in the same transaction, and a bad row does not stop the rest.
create table feed as from (values (1, '12.50'), (2, 'n/a'), (3, '7')) t (id, price);
create table prices (id integer primary key, price decimal(8, 2));
create table price_log (id integer, was decimal(8, 2), becomes decimal(8, 2));
insert into prices values (1, 10);

sync feed to prices
with insert
or   update after begin
         insert into price_log values (${source.id}, ${target.price}, ${source.price});
     end
continue on first 5 errors;

select * from price_log;
select key, message from entries@syncql;
