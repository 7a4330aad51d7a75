-- Each section is a pgbench script, in which :u is a random user.

-- by-email
SELECT * FROM shop.users WHERE lower(email) = lower('User' || :u::int || '@example.com');

-- latest-orders
SELECT o.id, o.total, p.title FROM shop.orders o JOIN shop.products p ON p.id = o.product_id WHERE o.user_id = :u ORDER BY o.placed DESC LIMIT 10;

-- keyset-page
SELECT * FROM shop.orders WHERE (user_id, placed) > (:u, '2025-01-01Z') ORDER BY user_id, placed LIMIT 50;

-- offset-page
\set skip random(0, 2000)
SELECT * FROM shop.orders ORDER BY placed DESC LIMIT 20 OFFSET :skip;

-- tie-break
SELECT * FROM shop.orders ORDER BY placed DESC, id DESC LIMIT 20;

-- groups-page
SELECT u.id, u.name, count(o.id) FROM shop.users u LEFT JOIN shop.orders o ON o.user_id = u.id GROUP BY u.id ORDER BY u.id LIMIT 20;

-- extremes
SELECT min(placed), max(placed) FROM shop.orders;

-- optional-filter
SELECT * FROM shop.orders WHERE :u::bigint IS NULL OR user_id = :u;

-- nested-join
SELECT u.name, p.title FROM shop.users u LEFT JOIN (shop.orders o JOIN shop.products p ON p.id = o.product_id) ON o.user_id = u.id WHERE lower(u.email) = 'user' || :u::int || '@example.com';

-- prefix
SELECT id, name FROM shop.users WHERE name LIKE 'Ab1%' LIMIT 20;

-- substring
SELECT count(*) FROM shop.users WHERE name ILIKE '%abc%';

-- either
SELECT * FROM shop.orders WHERE id = :u OR user_id = :u;

-- in-list
SELECT id, email FROM shop.users WHERE id = ANY (ARRAY(SELECT (:u::bigint + n * 37) % :users FROM generate_series(1, 1000) n));

-- large-result
SELECT * FROM shop.orders WHERE id BETWEEN :u AND :u::bigint + 10000;

-- count
SELECT count(*) FROM shop.orders;

-- daily-totals
SELECT date_trunc('day', placed), status, count(*), sum(total) FROM shop.orders GROUP BY 1, 2 ORDER BY 1, 2;

-- join-report
SELECT u.country, count(DISTINCT u.id), avg(o.total) FROM shop.users u JOIN shop.orders o ON o.user_id = u.id WHERE o.status = 'new' GROUP BY 1;

-- top
SELECT id, total FROM shop.orders ORDER BY total DESC, id LIMIT 10;

-- not-exists
SELECT count(*) FROM shop.users u WHERE id BETWEEN :u AND :u::bigint + 200 AND NOT EXISTS (SELECT FROM shop.orders WHERE user_id = u.id AND status = 'new');

-- lateral
SELECT u.id, o.total FROM shop.users u, LATERAL (SELECT total FROM shop.orders WHERE user_id = u.id ORDER BY placed DESC LIMIT 1) o WHERE u.id BETWEEN :u AND :u::bigint + 50;

-- window
SELECT id, rank() OVER w, sum(total) OVER w FROM shop.orders WHERE id BETWEEN :u AND :u::bigint + 500 WINDOW w AS (PARTITION BY status ORDER BY total);

-- tree
WITH RECURSIVE below AS (SELECT 30 + :u::int % 30 AS id UNION ALL SELECT p.id FROM shop.products p JOIN below ON p.parent = below.id) SELECT count(*) FROM below;

-- json-contains
SELECT id, profile -> 'address' ->> 'zip' FROM shop.users WHERE profile @> jsonb_build_object('team', :u::int / 10);

-- json-scan
SELECT profile ->> 'plan', avg((profile ->> 'visits')::int) FROM shop.users GROUP BY 1;

-- json-build
SELECT json_agg(json_build_object('name', name, 'orders', (SELECT json_agg(o) FROM shop.orders o WHERE user_id = u.id))) FROM shop.users u WHERE id BETWEEN :u AND :u::bigint + 20;

-- tags
SELECT id FROM shop.users WHERE tags @> ARRAY['t' || :u::int % 1000, 'u3'];

-- text-search
SELECT id, ts_rank(words, q) FROM shop.products, plainto_tsquery('english', 'shoe brand' || :u::int % 200) q WHERE words @@ q ORDER BY 2 DESC LIMIT 10;

-- partition
SELECT avg(value) FROM shop.readings WHERE day = :u::int % 100 AND sensor < 100;

-- loop
SELECT shop.collatz(:u);

-- loop-with-queries
SELECT shop.spent(:u);

-- introspect
SELECT column_name, data_type, is_nullable FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'orders' ORDER BY ordinal_position;

-- advisory-lock
SELECT pg_advisory_xact_lock(:u);

-- sequence
SELECT nextval('shop.jobs_id_seq');

-- hot-upsert
INSERT INTO shop.counters VALUES (:u::int % 3, 1) ON CONFLICT (id) DO UPDATE SET hits = counters.hits + 1;

-- place-order
INSERT INTO shop.orders (user_id, product_id, status, total, placed) VALUES (:u, :u::int % 1000 + 1, 'new', 10, now()) RETURNING id;

-- batch-insert
INSERT INTO shop.events (user_id, body) SELECT n, '{"kind": "view"}' FROM generate_series(1, 200) n;

-- json-update
UPDATE shop.users SET profile = jsonb_set(profile, '{visits}', to_jsonb(:u::int % 89)) WHERE id = :u;

-- range-update
UPDATE shop.orders SET total = total + 1 WHERE id BETWEEN :u AND :u::bigint + 200;

-- trigger
UPDATE shop.stock SET quantity = quantity + 1 WHERE id = :u::int % 1000 + 1;

-- queue
INSERT INTO shop.jobs (payload) VALUES ('work');
DELETE FROM shop.jobs WHERE id = (SELECT id FROM shop.jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING payload;

-- cascade
BEGIN;
INSERT INTO shop.carts DEFAULT VALUES RETURNING id \gset
INSERT INTO shop.cart_items SELECT :id, generate_series(1, 20);
SAVEPOINT before;
DELETE FROM shop.carts WHERE id = :id;
COMMIT;

-- temporary
BEGIN;
CREATE TEMPORARY TABLE picked ON COMMIT DROP AS SELECT id FROM shop.users WHERE id <= 100;
COMMIT;
