-- The source of the dumps beside it, which MariaDB 10.11 made:
--   mariadb-dump --routines --events awkward > plain.dump
--   mariadb-dump --default-character-set=utf8mb4 --hex-blob --compatible=ansi --complete-insert --skip-extended-insert --skip-triggers --databases awkward > ansi.dump
SET NAMES utf8mb4; SET sql_mode='NO_AUTO_VALUE_ON_ZERO'; SET time_zone='+02:00';
DROP DATABASE IF EXISTS awkward; CREATE DATABASE awkward CHARACTER SET utf8mb4; USE awkward;
CREATE TABLE Numbers (id int AUTO_INCREMENT PRIMARY KEY, flag tinyint(1) DEFAULT 1, ti tinyint, tu tinyint unsigned, si smallint, su smallint unsigned, mi mediumint unsigned, iu int(5) unsigned zerofill DEFAULT 7, bi bigint DEFAULT -5, bu bigint unsigned,
 de decimal(65,30) DEFAULT 1.5, price decimal(6,2) unsigned, fl float, db double DEFAULT 1e-7, fx float(7,3), b1 bit(1) DEFAULT b'1', b12 bit(12) DEFAULT b'101', b64 bit(64), y year);
INSERT INTO Numbers VALUES (0,2,-128,255,-32768,65535,16777215,4294967295,-9223372036854775808,18446744073709551615,'-99999999999999999999999999999999999.999999999999999999999999999999',9999.99,3.40282e38,-1.7976931348623157e308,1234.567,0,b'000000100111',18446744073709551615,2155),
 (5,0,0,0,0,0,0,42,0,0,0,0,1.5e-30,5e-324,0,1,0,92,0),(9,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
ALTER TABLE Numbers AUTO_INCREMENT=100;
CREATE TABLE `Odd ``Texts"; --` (`Select` int PRIMARY KEY COMMENT 'it''s \\ the key', `Größe` varchar(40) DEFAULT 'a''b\\c', c char(5), l varchar(10) CHARACTER SET latin1, sj varchar(10) CHARACTER SET sjis, u16 varchar(10) CHARACTER SET utf16, t text DEFAULT 'x', e enum('small','it''s','a,b','back\\slash','') DEFAULT 'small', s set('a','b c','d') DEFAULT 'a,d', j json, z char(0), FULLTEXT KEY words (t), KEY pre (`Größe`(5)), UNIQUE KEY upre (l(3))) COMMENT='A "table"';
INSERT INTO `Odd ``Texts"; --` VALUES (1,'q'' " \\ \n \r \t \Z % \\% _ ;','ab ','é€','表ソ','😀','\\N','it''s','a,b c','{"b": 1, "a": [1.0, "\\u00e9\\n"]}',''),(2,'','','ÿ','','','NULL','','','null',NULL),(3,'😀 /* no */ -- ),(','\\.',NULL,NULL,NULL,'\\.\n\\.\r\n',"back\\slash",NULL,NULL,NULL);
CREATE TABLE bins (id binary(4) PRIMARY KEY, v varbinary(300) DEFAULT 'ab', b blob, h varbinary(4) DEFAULT 0xff00, u uuid, ip inet6, g geometry, p point);
SET @all=(SELECT unhex(group_concat(lpad(hex(seq),2,'0') SEPARATOR '')) FROM seq_0_to_255);
INSERT INTO bins VALUES (0x00ff275c,@all,0xefbbbf0d0a,'', '123e4567-e89b-12d3-a456-426655440000','2001:db8::1',ST_GeomFromText('LINESTRING(0 0,1 1)'),Point(1,2)),('a','',NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE times (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, d date DEFAULT '2020-02-29', dt datetime(6), ts timestamp(3) NULL DEFAULT current_timestamp(3) ON UPDATE current_timestamp(3), t time(2), made datetime DEFAULT current_timestamp, today date DEFAULT (curdate()), zd datetime NOT NULL DEFAULT '0000-00-00 00:00:00');
INSERT INTO times VALUES (1,'0001-01-01','9999-12-31 23:59:59.999999','2038-01-19 05:14:07.5','-838:59:59','2000-01-01','2000-01-01','2000-01-01'),(2,'1582-10-10','1000-01-01','1970-01-01 02:00:01','-00:00:01.25',NULL,NULL,'2001-01-01');
CREATE TABLE parent (id int unsigned AUTO_INCREMENT PRIMARY KEY, code varchar(8) NOT NULL, kind enum('x','y') NOT NULL, grp int, UNIQUE KEY code (code), UNIQUE KEY (kind), KEY grp (grp DESC, code), CONSTRAINT positive CHECK (grp > 0 AND grp NOT IN (13,14) OR grp IS NULL));
CREATE TABLE child (id int, seq int, parent_id int unsigned, code varchar(8), kind enum('x','y'), grp int, qty int CHECK (qty BETWEEN 1 AND 9), twice int AS (qty*2) VIRTUAL, label varchar(20) AS (concat(code,'-',qty)) STORED, odd int AS (crc32(code) % 7) STORED, secret int INVISIBLE, PRIMARY KEY (id,seq), KEY code (code),
 CONSTRAINT up FOREIGN KEY (parent_id) REFERENCES parent(id) ON DELETE CASCADE ON UPDATE SET NULL, FOREIGN KEY (kind) REFERENCES parent(kind), CONSTRAINT loose FOREIGN KEY (grp) REFERENCES parent(grp), CHECK (code REGEXP '^[a-z]'));
INSERT INTO parent VALUES (1,'one','x',1),(2,'two','y',1); INSERT INTO child (id,seq,parent_id,code,kind,grp,qty,secret) VALUES (1,1,1,'one','x',1,3,77),(1,2,2,'two','y',NULL,NULL,NULL);
CREATE TABLE log (at date, note text COMPRESSED) ENGINE=Aria PARTITION BY RANGE (year(at)) (PARTITION a VALUES LESS THAN (2000), PARTITION b VALUES LESS THAN MAXVALUE);
INSERT INTO log VALUES ('1999-01-01','twice'),('1999-01-01','twice');
CREATE TABLE vacant (id smallint AUTO_INCREMENT, KEY (id)) ENGINE=Aria;
CREATE TABLE versioned (id int PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO versioned VALUES (1);
CREATE SEQUENCE tickets;
CREATE VIEW recent AS SELECT id FROM times;
DELIMITER //
CREATE TRIGGER stamp BEFORE INSERT ON log FOR EACH ROW BEGIN SET NEW.note='a;b'; INSERT INTO vacant VALUES (NULL); END//
CREATE PROCEDURE tidy() BEGIN -- it's tidy
DELETE FROM log; INSERT INTO log VALUES (NULL,';'); END//
CREATE FUNCTION answer() RETURNS int DETERMINISTIC RETURN 42//
CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2030-01-01' DO DELETE FROM log//
