-- FreeTDS runs this through bsqldb. The scenario that starts it holds the expected output.
CREATE TABLE dbo.judged (id int PRIMARY KEY, label nvarchar(20) NULL, amount decimal(9, 2) NULL)
go
INSERT INTO dbo.judged VALUES (1, N'one', 1.50), (2, N'two', -20.25), (3, N'three', NULL)
go
UPDATE dbo.judged SET label = N'first' WHERE id = 1
DELETE FROM dbo.judged WHERE id = 2
go
SELECT id, label, amount FROM dbo.judged ORDER BY id
go
