-- After the first run, only the rows that changed on either side are read, deletes included.
attach 'sqlite::memory:' as shop;
attach 'sqlite::memory:' as copy;
sync (select range as id, 'open' as state from range(1000)) to orders@shop identified by id;

sync orders@shop to orders@copy with insert or update or delete named orders track changes using triggers;

update orders@shop set state = 'paid' where id = 1;
delete from orders@shop where id = 2;
delete from orders@copy where id = 3;

explain sync orders@shop to orders@copy with insert or update or delete named orders track changes using triggers;
sync orders@shop to orders@copy with insert or update or delete named orders track changes using triggers;

-- Removes the triggers and their logs.
reset sync orders all;
