CREATE TABLE contacts (id bigint PRIMARY KEY, username text NOT NULL, id_no text);
CREATE INDEX ON contacts (username);
INSERT INTO contacts VALUES (9, 'alice', 'X1'), (10, 'alice', 'X2'), (11, 'bob', 'X3');
