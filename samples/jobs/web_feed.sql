-- Reads an incremental feed from a web service, and writes a price list to it.
--     cp samples/shop.json /tmp && npx json-server@0.17.4 /tmp/shop.json
--     syncql -D shop_url=http://localhost:3000 samples/jobs/web_feed.sql
attach '${shop_url}' as shop (page = '_page', params = {_limit: 100}, rate = 50);

sync customers@shop (params = {modified_gte: strftime(${LastDatetime}, '%Y-%m-%dT%H:%M:%SZ')})
to   customers with insert all except address or update all except address
map  city = address.city
identified by id named customers track datetime modified;

create table products as from (values (1, 'tea', 3.50), (2, 'cake', 4.25)) t (id, name, price);
sync products to products@shop with insert or update or delete error after 10 percent parallel 4;
