-- Customers and their orders go from a CRM to an ERP that numbers its own rows.
attach 'sqlite::memory:' as crm;
attach 'sqlite::memory:' as erp;

create table accounts@crm (id text primary key, name text, email text);
create table deals@crm (id text primary key, account text, amount decimal(9,2), stage text);
insert into accounts@crm values ('A-1', 'Analytical Engines', 'AP@engines.example'), ('A-2', 'Rings & Ideals', 'ap@rings.example');
insert into deals@crm values ('D-1', 'A-1', 1200.50, 'won'), ('D-2', 'A-2', 80, 'won'), ('D-3', 'A-2', 5000, 'open');
create table debtors@erp (no integer primary key, name text not null, email text unique);
create table orders@erp (no integer primary key, debtor integer not null references debtors, total decimal(9,2));
insert into debtors@erp values (500, 'Analytical Engines Ltd', 'ap@engines.example');

-- A debtor that the ERP has already is found by its e-mail address, once; after that by the remembered pair.
begin;
sync accounts@crm to debtors@erp
map email = lower(email)
match by $$ select no from debtors where email = #email# $$
named debtors;

sync deals@crm to orders@erp
with insert all except stage or update all except stage
map debtor = target_id('debtors', account), total = amount
where stage = 'won'
named orders generate ids;
commit;

select o.no, d.no as debtor, name, total from orders@erp o join debtors@erp d on d.no = o.debtor order by all;
