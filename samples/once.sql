-- An invoice goes to the accountant once, even if it changes later.
create table invoices as from (values (1, 100), (2, 250)) t (no, amount);
sync invoices to outbox identified by no named export once for partner 'accountant' on repeat warn and skip;

update invoices set amount = 90 where no = 1;
sync invoices to outbox identified by no named export once for partner 'accountant' on repeat warn and skip;
select partner, key from processed@syncql;
