-- A spreadsheet of staff keeps a directory current. Leavers are marked, not removed, and each change opens a ticket.
attach 'sqlite::memory:' as it;
create table people@it (number text primary key, name text, department text, left_on timestamp);
create table tickets@it (number text, subject text);

create or replace task sample_tickets as
    insert into tickets@it
    select number, case operation when 'insert' then 'Create an account for ' when 'delete' then 'Close the account of '
                                  else 'Review the rights of ' end || name
    from changes where operation <> 'update' or 'department' in changed_columns;

create table staff as from (values ('007', 'Ada', 'Research'), ('012', 'Emmy', 'Research')) t ("Staff No", "Name", "Department");
sync staff to 'staff.xlsx' with insert or update or delete identified by "Staff No";
sync 'staff.xlsx' to people@it map number = "Staff No";

-- HR edits the sheet.
delete from staff where "Name" = 'Ada';
update staff set "Department" = 'Teaching';
insert into staff values ('031', 'Sofya', 'Research');
sync staff to 'staff.xlsx' with insert or update or delete identified by "Staff No";

sync 'staff.xlsx' to people@it
with insert or update or delete set left_on = sysdateutc error after 5 rows
map number = "Staff No"
task sample_tickets mode database;

run tasks;
select * from tickets@it;
drop task sample_tickets;
