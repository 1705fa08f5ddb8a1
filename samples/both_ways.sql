-- Each side gets what it lacks, and the later edit wins.
create table laptop as from (values (1, 'draft', 1), (2, 'only here', 1)) t (id, note, version);
create table office as from (values (1, 'final', 2), (3, 'only there', 1)) t (id, note, version);

sync laptop and office identified by id resolve by version prefer maximum value;

select * from laptop order by id;
