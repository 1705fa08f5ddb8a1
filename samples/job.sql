-- A job that a worker (`syncql worker`) runs every weekday at half past two. This script runs it once, and drops it.
create table orders as select range as id from range(3);

create or replace job sample_orders
    description 'Copies the orders' schedule '30 2 * * 1-5' time zone 'Europe/Amsterdam' on error retry once
as sync orders to order_copy identified by id;

run job sample_orders;
select name, schedule, next_run from jobs@syncql where name = 'sample_orders';
drop job sample_orders;
