-- Runs once, on an empty volume. The brokers own their database and are no superuser.
\getenv password POSTGRES_PASSWORD
CREATE ROLE broker LOGIN PASSWORD :'password';
CREATE DATABASE broker OWNER broker;
-- The image gave the superuser the same password. It can still sign in from inside the container.
ALTER ROLE postgres PASSWORD NULL;
