CREATE DATABASE old CHARACTER SET utf8mb4;
USE old;
CREATE USER reader@localhost;
GRANT SELECT ON old.* TO reader@localhost;

CREATE TABLE team (EARNER, name text, description text, userid int, joinable bool);
CREATE TABLE user (
    EARNER, name text, email_addr text, passwd_hash text, authenticator text, cross_project_id text, country text, url text,
    teamid int, show_hosts bool, project_prefs blob
);
CREATE TABLE host (
    EARNER, userid int, host_cpid text, rpc_seqno int, rpc_time int, venue text, max_results_day int, domain_name text,
    os_name text, os_version text, p_vendor text, p_model text, p_ncpus int, p_fpops double, m_nbytes double
);
CREATE TABLE app (
    id int, name text, deprecated bool, beta bool, non_cpu_intensive bool, homogeneous_app_version bool,
    homogeneous_redundancy int, n_size_classes int, min_version int, target_nresults int
);
CREATE TABLE platform (id int, name text);
CREATE TABLE app_version (
    id int, appid int, platformid int, version_num int, plan_class text, pfc_n double, pfc_avg double, deprecated bool, beta bool
);
CREATE TABLE host_app_version (
    host_id int, app_version_id int, max_jobs_per_day int, consecutive_valid int, pfc_n double, pfc_avg double,
    et_n double, et_avg double, et_var double, turnaround_n double, turnaround_avg double, turnaround_var double
);
CREATE TABLE workunit (id int, assimilate_state int);
CREATE TABLE consent_type (id int, shortname text);
CREATE TABLE consent (id int, userid int, consent_type_id int, consent_time int, consent_flag bool, KEY (userid));
CREATE TABLE user_deleted (userid int, public_cross_project_id text, create_time double);
CREATE TABLE host_deleted (hostid int, public_cross_project_id text, create_time double);
INSERT INTO consent_type VALUES (1, 'ENROLL'), (2, 'STATSEXPORT');
