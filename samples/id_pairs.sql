-- The ERP numbers its own debtors, and the orders follow those numbers.
attach 'sqlite::memory:' as erp;
create table debtors@erp (id integer primary key, name text);
insert into debtors@erp values (1, 'A debtor that the shop does not know');
create table customers as from (values (1, 'Ada'), (2, 'Emmy')) t (id, name);
create table orders as from (values (1001, 2), (1002, 1)) t (no, customer);

sync customers to debtors@erp identified by id named customers generate ids;
sync orders to invoices@erp identified by no map customer = target_id('customers', customer);

-- The same, by one query for each pair.
sync (select no, ${TargetId} as customer from orders where customer = ${SourceId})
to   invoices@erp for each record of customers;
select no, name from invoices@erp join debtors@erp on id = customer order by no;
