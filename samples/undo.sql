-- A price list in cents is loaded by mistake, and taken back.
create table prices as from (values ('tea', 3), ('cake', 4)) t (item, price);
sync (select item, price * 100 as price from prices) to prices identified by item named prices keep undo;
undo sync prices;
select * from prices order by item;
