-- Creates the sample database for compose.yaml, which runs this script with sqlcmd.
-- Running the script a second time changes nothing.
IF DB_ID(N'HR') IS NULL CREATE DATABASE HR;
GO
IF SUSER_ID(N'rowtide') IS NULL
    CREATE LOGIN rowtide WITH PASSWORD = N'$(READER_PASSWORD)';
GO
USE HR;
GO
IF OBJECT_ID(N'dbo.Dept') IS NULL
BEGIN
    CREATE TABLE dbo.Dept (
        DeptNo int PRIMARY KEY,
        Name nvarchar(50) NOT NULL
    );
    INSERT INTO dbo.Dept VALUES (10, N'Accounts'), (20, N'Research'), (30, N'Sales');
END;
GO
IF OBJECT_ID(N'dbo.Emp') IS NULL
BEGIN
    CREATE TABLE dbo.Emp (
        EmpNo int PRIMARY KEY,
        Job nvarchar(50) NOT NULL,
        DeptNo int NULL,
        Salary decimal(10, 2) NOT NULL,
        Hired date NOT NULL
    );
    INSERT INTO dbo.Emp VALUES
        (1, N'Manager', 10, 5200.00, '2019-03-01'),
        (2, N'Analyst', 20, 4100.50, '2021-09-15'),
        (3, N'Clerk', 30, 2850.00, '2024-01-08');
END;
GO
