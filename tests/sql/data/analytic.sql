-- Model-written queries that must be accepted and keep their meaning. One a line, under the dialects that take it.

-- postgres sqlite mysql bigquery snowflake
SELECT COUNT(*), sum( amount ), MIN(order_date), COUNT(DISTINCT region) FROM orders
SELECT order_id+1, (order_id), ( amount ), -order_id, - - order_id, 1, 'a', NULL, 1.50, NOT order_id > 2 FROM orders WHERE order_id<5
SELECT AMOUNT, Orders.Region FROM orders Orders WHERE order_id = 3
SELECT r.region, r.manager, COUNT(*) AS n FROM regions r JOIN orders o ON o.region = r.region GROUP BY r.region
SELECT r.region AS place, LOWER(r.manager), SUM(o.amount) FROM regions r JOIN orders o USING (region) GROUP BY 1 HAVING COUNT(*) > 1 ORDER BY r.manager
SELECT o.order_id, o.amount, COUNT(*) FROM orders o, regions r WHERE o.order_id < 9 GROUP BY o.order_id
SELECT region, (SELECT MAX(amount) FROM orders o WHERE o.region = regions.region) FROM regions
SELECT region, SUM((SELECT COUNT(*) FROM regions r WHERE o.order_id = 1)) AS n FROM orders o GROUP BY region
SELECT region FROM regions r WHERE EXISTS (SELECT * FROM orders o WHERE o.region = r.region AND amount > 990)
SELECT t.amount FROM (SELECT * FROM orders) t WHERE t.order_id = 7
WITH t AS (SELECT region, SUM(amount) AS s FROM orders GROUP BY region) SELECT *, RANK() OVER (ORDER BY s DESC) AS place FROM t
WITH a AS (SELECT region FROM regions), b AS (SELECT a.region FROM a) SELECT b.* FROM b JOIN a ON a.region = b.region
WITH regions AS (SELECT 1 AS one) SELECT one, manager FROM regions, sales.regions r
SELECT x FROM (WITH t AS (SELECT 1 AS x) SELECT x FROM t) u
WITH RECURSIVE n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT i FROM n
SELECT order_id, LAG(amount, 1, 0) OVER (ORDER BY order_id), NTILE(4) OVER (ORDER BY order_id), CUME_DIST() OVER (ORDER BY order_id) FROM orders WHERE order_id < 30
SELECT order_id, AVG(order_id) OVER (PARTITION BY region ORDER BY order_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING) AS a FROM orders WHERE order_id < 30
SELECT region, SUM(COUNT(*)) OVER (ORDER BY region RANGE UNBOUNDED PRECEDING) AS running FROM orders GROUP BY region
SELECT CASE region WHEN 'east' THEN 1 WHEN 'west' THEN 2 END, COUNT(*) FROM orders GROUP BY 1
SELECT region AS r, COUNT(*) AS n FROM orders GROUP BY r ORDER BY n DESC, r LIMIT 3
SELECT order_id FROM orders WHERE region NOT IN ('east') AND region NOT LIKE 'w!%' ESCAPE '!' AND amount NOT BETWEEN 5 AND 990 AND region IS NOT NULL
SELECT region FROM regions UNION ALL SELECT manager FROM regions ORDER BY region LIMIT 4 OFFSET 2
SELECT T1.order_id FROM orders AS T1 WHERE T1.order_id IN (SELECT T1.order_id FROM orders AS T1 WHERE T1.amount > 995)
SELECT COUNT(*) FROM regions a CROSS JOIN regions b LEFT OUTER JOIN regions c ON c.manager = b.manager RIGHT JOIN regions d ON d.region = a.region
SELECT order_id AS year, region AS first, amount value, order_date date FROM orders WHERE order_id = 2 ORDER BY year
SELECT t.year, first, last, month FROM (SELECT 1 AS year, 2 AS first, 3 AS last, 4 AS month) t WHERE year = 1
SELECT ROUND(100.0 * SUM(CASE WHEN amount > 500 THEN 1 ELSE 0 END) / NULLIF(COUNT(*), 0), 2) FROM orders
SELECT SUBSTR(manager, 1, 2), SUBSTRING(manager, 2), TRIM(manager), REPLACE(manager, 'A', 'B'), COALESCE(manager, '-') FROM regions /* why */ -- because

-- postgres sqlite mysql snowflake
SELECT sales.orders.amount FROM sales.orders WHERE sales.orders.order_id = 3
SELECT region FROM regions INTERSECT SELECT region FROM orders EXCEPT SELECT 'east'
SELECT order_id FROM orders WHERE (region, order_id) IN (SELECT region, MAX(order_id) FROM orders GROUP BY region)
WITH t (a, b) AS (SELECT region, manager FROM regions) SELECT b FROM t WHERE a = 'east'
SELECT 'it''s', order_id % 3 FROM orders WHERE order_id = 4
SELECT order_id AS संख्या, region AS ภูมิภาคที่, amount AS € FROM orders WHERE order_id < 3 ORDER BY संख्या
SELECT unknown FROM (SELECT 1 AS unknown) t WHERE NOT unknown > 1

-- postgres sqlite
SELECT r.region AS place, LOWER(r.manager), SUM(o.amount) FROM regions r JOIN orders o USING (region) GROUP BY 1 HAVING r.manager <> 'x' ORDER BY r.manager
SELECT "amount" AS "Total ""Net""", 'x' || region FROM "sales"."orders" WHERE order_id = '5'
SELECT COUNT(*) FILTER (WHERE region IS DISTINCT FROM 'east'), 1 IS NOT DISTINCT FROM 2, MAX(region) NOTNULL FROM orders
SELECT a.region, b.region FROM regions a FULL JOIN regions b ON a.manager = b.manager ORDER BY 1 NULLS FIRST, 2 NULLS LAST
SELECT order_id, COUNT(*) OVER (w GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE NO OTHERS), RANK() OVER v FROM orders WHERE order_id < 20 WINDOW w AS (ORDER BY region), v AS (ORDER BY amount)
WITH t AS MATERIALIZED (SELECT 1 AS a), u (b) AS NOT MATERIALIZED (VALUES (2), (3)) SELECT a, b FROM t, u
SELECT column1, column2 FROM (VALUES (1, 'a'), (2, 'b')) v
SELECT order_id FROM orders ORDER BY order_id LIMIT (SELECT COUNT(*) FROM regions)
SELECT AVG(order_id) FROM (SELECT order_id FROM orders ORDER BY 1 LIMIT 2 OFFSET (SELECT (COUNT(*) - 1) / 2 FROM orders)) t
SELECT 1 UNION VALUES (2)
SELECT +order_id, CAST(order_id AS DEC(9, 2)), CAST(order_id AS INT8), acosh(2) FROM orders ORDER BY 1 LIMIT 2 OFFSET (5)
SELECT r.region, (SELECT SUM(o.order_id * length(r.manager)) FROM orders o) FROM regions r GROUP BY r.region
SELECT x.manager, n FROM (SELECT r.*, COUNT(*) AS n FROM regions r JOIN orders o USING (region) GROUP BY r.region) x
SELECT r.region, COUNT(*) FILTER (WHERE r.manager > 'B') OVER () FROM regions r GROUP BY r.region
SELECT (SELECT 1 WINDOW w AS ()), cube, rollup FROM (SELECT 1 AS cube, 2 AS rollup) t GROUP BY cube, rollup

-- postgres mysql
(SELECT order_id FROM orders ORDER BY 1 LIMIT 2) UNION ALL (SELECT order_id FROM orders ORDER BY 1 DESC LIMIT 2) ORDER BY 1
((SELECT region FROM regions))
SELECT r.region, top.order_id FROM regions r, LATERAL (SELECT order_id FROM orders o WHERE o.region = r.region ORDER BY order_id LIMIT 2) top
SELECT order_id FROM orders WHERE amount >= ALL (SELECT amount FROM orders WHERE amount IS NOT NULL) OR order_id = ANY (SELECT 1) OR order_id = SOME (SELECT 2)
SELECT EXTRACT(YEAR FROM order_date), POSITION('s' IN region), TRIM(BOTH 'e' FROM region), TRIM(LEADING FROM region), LEFT(region, 2), SUBSTRING(region FROM 2 FOR 2) FROM orders WHERE order_id < 5
SELECT order_date + INTERVAL '1' DAY, CAST(amount AS DECIMAL(10, 1)), DATE '2024-02-01', TIMESTAMP '2024-02-01 10:00:00', CURRENT_DATE FROM orders WHERE order_id < 5
SELECT STDDEV_POP(order_id), VAR_SAMP(order_id), GREATEST(1, 2) FROM orders
SELECT x FROM (SELECT 1, 2) t (x, y)

-- postgres
SELECT region, tenant_id, COUNT(*) FROM orders GROUP BY GROUPING SETS ((region), (tenant_id, region), ()), CUBE (tenant_id)
SELECT date_part('dow', order_date), EXTRACT(EPOCH FROM order_date), EXTRACT('month' FROM order_date), now()::date, order_date::timestamp AT TIME ZONE 'UTC' FROM orders WHERE order_id < 4
SELECT amount::double precision, amount::numeric(8,1)::text, region::character varying(2), order_date::timestamp(0) without time zone, '{1}'::int[], '1'::interval, 1::int8 FROM orders WHERE order_id < 4
SELECT INTERVAL '1 year 2 months', INTERVAL '1-2' YEAR TO MONTH, 2 * INTERVAL '1 day' AS d, INTERVAL '3 days' gap, TIMESTAMP WITH TIME ZONE '2024-01-01 00:00+02', make_interval(days => 2)
SELECT d::date, COUNT(o.order_id) FROM generate_series('2024-01-01'::date, '2024-01-09', '1 day') d LEFT JOIN orders o ON o.order_date = d GROUP BY d
SELECT g.n, u.x, u.i FROM generate_series(1, 2) AS g(n) CROSS JOIN unnest(ARRAY['a', 'b']) WITH ORDINALITY u(x, i)
SELECT generate_series FROM generate_series(1, 3)
SELECT e.key, e.value, w FROM jsonb_each_text('{"a": "b c"}'::jsonb) e, LATERAL regexp_split_to_table(e.value, ' ') w
SELECT j -> 'a' ->> 0, j #>> '{a,0}', j @> '{}', j ? 'a', COALESCE(j -> 'b', j) FROM (SELECT '{"a": [1]}'::jsonb AS j) t
SELECT (array_agg(order_id ORDER BY order_id DESC))[1], (array_agg(DISTINCT region))[1:2], string_agg(DISTINCT region, ', ' ORDER BY region), mode() WITHIN GROUP (ORDER BY region) FROM orders
SELECT corr(amount, order_id)::numeric(6,4), regr_count(amount, order_id), percentile_disc(ARRAY[0.25, 0.5]) WITHIN GROUP (ORDER BY amount), bool_or(amount > 5), rank(5) WITHIN GROUP (ORDER BY order_id) FROM orders
SELECT region FROM regions WHERE region = ANY (ARRAY['east']) OR manager ILIKE ANY (ARRAY['d%']) OR region SIMILAR TO '(w|x)%' OR region !~ 'o' OR region ~ ANY (ARRAY['^n'])
SELECT ARRAY(SELECT region FROM regions ORDER BY region COLLATE "C"), ARRAY[[1, 2], [3, 4]], ROW(1, 2) = ROW(1, 2), 2<-1, 5 # 1, ~1
SELECT json_agg(t), COUNT(t.*) FROM (SELECT region, manager FROM regions ORDER BY 1) t
SELECT r.region, COUNT(o.*) FROM regions r LEFT JOIN orders o USING (region) GROUP BY r.region
SELECT (order_date, order_date + 3) OVERLAPS (DATE '2024-01-01', DATE '2024-01-20'), OVERLAY(region PLACING 'x' FROM 1), order_id BETWEEN SYMMETRIC 3 AND 1 FROM orders WHERE order_id < 5
SELECT order_id FROM orders ORDER BY order_id OFFSET 1495
SELECT order_id FROM orders ORDER BY order_id OFFSET 2 LIMIT 3
SELECT order_id FROM orders ORDER BY order_id FETCH FIRST 5 ROWS ONLY
SELECT region FROM orders WHERE order_id < 30 ORDER BY region FETCH FIRST 2 ROWS WITH TIES
SELECT j.manager FROM (regions a JOIN (SELECT 'east' AS region) b USING (region)) j
SELECT COUNT(*) FROM regions a LEFT JOIN orders o JOIN regions b ON b.region = o.region ON a.region = b.region
SELECT t.lower, t.region, t.max FROM (SELECT lower(manager), region::text, (SELECT max(order_id) FROM orders) FROM regions) t
SELECT DISTINCT ON (r) region AS r, amount FROM orders ORDER BY r, amount /* a /* nested */ comment */
SELECT $x$a$$b'\$x$, E'tab\there', B'101', 1e2, .5, 'Ünï' AS Größe
SELECT region FROM orders EXCEPT ALL SELECT region FROM orders WHERE order_id > 5
SELECT 1 AS select, 2 AS limit, t.offset FROM (SELECT 3 AS offset) t
SELECT substring(manager, '^\w+'), substring(manager FROM '\w+$'), trim(manager, 'A'), format('%s!', region) FROM regions
(SELECT order_id FROM orders ORDER BY 1 LIMIT 5) OFFSET 1
(SELECT order_id FROM orders o WHERE order_id < 4 LIMIT 5) ORDER BY o.amount DESC
WITH t AS (SELECT order_id FROM orders) (SELECT order_id FROM t ORDER BY 1 LIMIT 5)
SELECT region FROM regions WHERE region NOT ILIKE ALL (ARRAY['e%']) AND region <> ALL ('{west}') AND 1 BETWEEN ASYMMETRIC 0 AND 2
SELECT '{"a": 1}'::jsonb #- '{a}', '{"a": 1}'::jsonb @? '$.a', @ -5, 'abc' ^@ 'a', point(1, 2) <-> point(3, 4), int4range(1, 2) -|- int4range(2, 3)
SELECT EXTRACT(decades FROM order_date), float8(order_id), INTERVAL '1.26' SECOND(1), quote_literal(region) FROM orders WHERE order_id = 1
SELECT m, p.parts[1] FROM regions r, lower(r.manager) m CROSS JOIN LATERAL string_to_array(r.manager, ' ') p(parts)
SELECT * FROM unnest(ARRAY[1], ARRAY[2]) t, generate_series(1, 2) WITH ORDINALITY g
WITH a AS (SELECT t.x FROM unnest(ARRAY[1]) t(x)) SELECT t.y FROM (SELECT t.z AS y FROM a, unnest(ARRAY[2]) t(z)) t
SELECT t.n, t.v, _fn1.a FROM (SELECT COUNT(t.*) AS n, MAX(t ->> 0) AS v FROM jsonb_array_elements('[[1]]') AS t) t, (SELECT 1 AS a) _fn1
SELECT t.k, t.value, u.ordinality, u.u, (SELECT MAX(t.t) FROM generate_series(1, 2) t) FROM json_each_text('{"a": 1}') t(k), unnest(ARRAY[7]) WITH ORDINALITY u
SELECT generate_series.generate_series, e, u.ordinality FROM generate_series(1, 2) JOIN jsonb_array_elements('[1]') e ON TRUE, unnest(to_tsvector('simple', 'a')) WITH ORDINALITY u(w)
SELECT r.region, COUNT(o) FROM regions r LEFT JOIN orders o USING (region) GROUP BY r.region
SELECT '90'::interval minute, CAST('1:30' AS INTERVAL MINUTE TO SECOND), 2 > SOME (ARRAY[1]), (1 > NULL) IS NOT UNKNOWN

-- sqlite
SELECT "count(*)", t.[max( order_id )], region FROM (SELECT count(*), max( order_id ), region COLLATE NOCASE FROM orders) t
SELECT IIF(amount > 5, "yes", "no"), date("now") IS NULL, region || " in " || 1, CASE region WHEN "west" THEN ("W") END, NULL 'e' FROM orders WHERE order_id < 4
SELECT a.region AS x FROM regions a JOIN regions b ON x = c.region JOIN regions c ON b.region = c.region
SELECT T1.order_id FROM orders T1 WHERE T1.region IN (SELECT T1.region FROM regions T1 WHERE T1.order_id = 1)
SELECT T1.manager, T1.amount FROM regions T1 JOIN orders T1 ON T1.order_id = 1
SELECT lower(region) AS r FROM regions UNION SELECT manager FROM regions ORDER BY lower(region)
SELECT order_id FROM orders WHERE region = "east" AND region IN ("east", "west") AND strftime("%m", order_date) == '01'
SELECT [region], `manager`, IIF(manager GLOB 'A*', 1, 0), CAST(LENGTH(manager) AS REAL) / 2 'half' FROM regions ORDER BY region COLLATE NOCASE
SELECT date(order_date, '+1 month'), julianday('2025-01-01') - julianday(order_date), printf('%.1f', amount), max(1, 2) FROM orders ORDER BY order_id LIMIT 2, 3
SELECT region, group_concat(order_id, '|'), total(order_id), SUM(order_id) AS s FROM orders WHERE order_id < 9 GROUP BY region HAVING s > 3
SELECT order_id * 2 AS twice FROM orders WHERE twice < 9
SELECT j.value, '{"a": 1}' ->> '$.a' FROM json_each('[1, 2]') j
SELECT a.region FROM regions a UNION SELECT b.manager FROM regions b ORDER BY a.region
SELECT COUNT(*) FROM regions a JOIN regions b JOIN regions c ON a.region = b.region AND b.region = c.region WHERE a.manager IS 'Ann Lee'
SELECT * FROM (SELECT COUNT(*), 1 + 1 FROM regions)
WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 4) SELECT i FROM n
SELECT 2 * REPLACE(region, region, 3) FROM regions
SELECT DISTINCT(region), COUNT(*) FROM orders GROUP BY(region)

-- mysql
SELECT DATE_FORMAT(order_date, '%Y-%m'), DATE_ADD(order_date, INTERVAL order_id + 1 MONTH), TIMESTAMPDIFF(DAY, order_date, '2026-01-01'), YEAR(order_date), order_date - INTERVAL 1 DAY, DATE(order_date) FROM orders WHERE order_id < 4
SELECT region, GROUP_CONCAT(DISTINCT order_id ORDER BY order_id DESC SEPARATOR '|') FROM orders WHERE order_id < 20 GROUP BY region WITH ROLLUP
SELECT "a'b""c", 'd\'e\\', IF(manager <=> NULL, 1, 0), 7 DIV 2, 7 MOD 2, MOD(7, 2), CAST('1' AS UNSIGNED INTEGER), CONVERT(region, CHAR(2)), 1--1 FROM regions # note
SELECT region FROM regions WHERE manager REGEXP '^A' OR manager NOT RLIKE 'o' && BINARY region = 'east' ORDER BY 1 LIMIT 0, 3
SELECT region, COUNT(*) n FROM orders GROUP BY region HAVING n > 100
SELECT 1 + 1, CURRENT_DATE() FROM DUAL
SELECT order_id AS 1st, t.30_days, 1e1, 0x41 FROM orders, (SELECT 30 AS 30_days) t WHERE ROW(order_id, 1) = ROW(2, 1)
SELECT CONVERT(manager USING latin1), CHAR(65 USING utf8mb4), INSERT(region, 1, 1, 'x'), JSON_SET('{}', '$.a', 1), UTC_TIMESTAMP > UTC_DATE - 1, EXTRACT(DAY_MICROSECOND FROM '2024-01-02 03:04:05') FROM regions
SELECT column_0, column_1 FROM (VALUES ROW(1, 'a'), ROW(2, 'b')) t

-- bigquery
SELECT DATE_TRUNC(order_date, MONTH), DATE_TRUNC(order_date, WEEK(MONDAY)), DATE_DIFF(CURRENT_DATE(), order_date, DAY), DATE_SUB(order_date, INTERVAL 7 DAY), EXTRACT(DAYOFWEEK FROM order_date) FROM `sales.orders`
SELECT SAFE_DIVIDE(SUM(amount), COUNTIF(amount > 0)), APPROX_QUANTILES(amount, 4)[OFFSET(2)], SAFE_CAST('1' AS INT64), SAFE.PARSE_DATE('%F', "x"), r'\d', '''a'b''' FROM orders
SELECT region, ARRAY_AGG(STRUCT(order_id AS id, amount) IGNORE NULLS ORDER BY amount DESC LIMIT 1)[SAFE_OFFSET(0)].id FROM orders GROUP BY ALL
SELECT order_id FROM orders WHERE region IN UNNEST(['east']) QUALIFY ROW_NUMBER() OVER (PARTITION BY region ORDER BY amount) = 1
SELECT d, n FROM UNNEST(GENERATE_DATE_ARRAY('2024-01-01', '2024-02-01')) AS d WITH OFFSET AS n
WITH t AS (SELECT region, ARRAY_AGG(STRUCT(amount AS paid)) AS items FROM orders GROUP BY 1) SELECT i.paid, paid FROM t, t.items AS i
WITH t AS (SELECT region, manager, 1 AS n FROM regions) SELECT * EXCEPT (manager) REPLACE (n + 1 AS n) FROM t
SELECT region FROM orders UNION DISTINCT SELECT region FROM regions EXCEPT DISTINCT SELECT 'east'
SELECT PERCENTILE_CONT(amount, 0.5) OVER (), LAST_VALUE(amount IGNORE NULLS) OVER (ORDER BY order_id), CAST([1] AS ARRAY<INT64>), ARRAY(SELECT AS STRUCT 1 a, 2 b) FROM orders
SELECT * FROM (SELECT region, amount FROM orders) PIVOT (SUM(amount) AS s FOR region IN ('east', 'west' AS w))
SELECT name, text FROM regions UNPIVOT (text FOR name IN (region, manager))
SELECT ARRAY_FIRST(ARRAY<INT64>[1, 2]), CURRENT_DATETIME, LAX_INT64(JSON '1')

-- snowflake
SELECT DATEADD(d, column1, order_date), DATEDIFF(mins, order_date, order_date) FROM orders, VALUES (1), (2)
SELECT DATEADD(day, -7, order_date), DATEDIFF('month', order_date, CURRENT_DATE()), DATE_TRUNC(QUARTER, order_date), IFF(amount > 1, 1, 0), amount::NUMBER(9, 1), TRY_CAST(region AS INT) FROM orders
SELECT TOP 5 region, LISTAGG(DISTINCT region, ',') WITHIN GROUP (ORDER BY region), MEDIAN(amount) AS m, m * 2 AS twice FROM orders GROUP BY ALL
SELECT order_id, LAG(amount) IGNORE NULLS OVER (ORDER BY order_id) AS earlier FROM "SALES"."ORDERS" WHERE region ILIKE ANY ('e%', $$w%$$) QUALIFY earlier > 1 // note
SELECT f.value:item.Name::STRING, f.value['a'][0] FROM regions r, LATERAL FLATTEN(input => PARSE_JSON(r.manager)) f
SELECT s.value, SEQ4() FROM TABLE(SPLIT_TO_TABLE('a,b', ',')) AS s, TABLE(GENERATOR(ROWCOUNT => 3))
WITH t AS (SELECT region, manager FROM regions) SELECT * EXCLUDE (manager) FROM t MINUS SELECT 'east'
SELECT * FROM (SELECT region, amount FROM orders) PIVOT (SUM(amount) FOR region IN ('east', 'west')) AS p (e, w)
