CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL UNIQUE, price numeric(8, 2) NOT NULL);
CREATE TABLE stores (id int PRIMARY KEY, city text NOT NULL);
CREATE TABLE sales (
  id int PRIMARY KEY,
  store int NOT NULL REFERENCES stores,
  product int NOT NULL REFERENCES products,
  quantity int NOT NULL CHECK (quantity > 0),
  sold_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO products VALUES
  (1, 'chisel', 18.50), (2, 'mallet', 24.00), (3, 'plumb line', 7.25), (4, 'trowel', 12.90),
  (5, 'spirit level', 31.00), (6, 'set square', 9.75), (7, 'keystone', 140.00);
INSERT INTO stores VALUES (1, 'Lisbon'), (2, 'Nairobi'), (3, 'Osaka'), (4, 'Quito'), (5, 'Toronto');
INSERT INTO sales
  SELECT n, 1 + n * n % 23 % 5, 1 + n % 17 % 7, 1 + n % 4, now() - n * interval '10 minutes'
  FROM generate_series(1, 3000) AS n;

-- Cut sales into three ranges, and spread their leaders over the nodes.
SELECT spandrel.split_at('sales', 1000), spandrel.split_at('sales', 2000);
SELECT spandrel.scatter('sales');
