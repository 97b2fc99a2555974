#!/bin/sh
# Runs a stock BOINC client in the current folder, attached to MUSTER_URL under an account of its own, so that workers
# can check one another. WORKER_GATEWAY, if set, is where to reach an http:// project whatever its URL says.
set -eu
proxy=
case ${WORKER_GATEWAY:+$MUSTER_URL} in
http://*) proxy="<proxy_info><use_http_proxy/>
    <http_server_name>${WORKER_GATEWAY%:*}</http_server_name>
    <http_server_port>${WORKER_GATEWAY#*:}</http_server_port>
</proxy_info>" ;;
esac

# The first two keep it from calling any other host. The third hands its tasks back when it is stopped.
cat >cc_config.xml <<END
<cc_config>
<options>
<no_info_fetch>1</no_info_fetch>
<dont_contact_ref_site>1</dont_contact_ref_site>
<abort_jobs_on_exit>1</abort_jobs_on_exit>
<report_results_immediately>1</report_results_immediately>
<ncpus>${WORKER_CORES:-1}</ncpus>
$proxy
</options>
</cc_config>
END
# A container's client sees the whole machine's memory and load.
memory_percent=$(awk -v mib="${WORKER_MEMORY_MIB:-0}" '/^MemTotal/ { p = mib * 102400 / $2; print (p > 0 && p < 90) ? p : 90 }' /proc/meminfo)
cat >global_prefs_override.xml <<END
<global_preferences>
<run_if_user_active>1</run_if_user_active>
<suspend_cpu_usage>0</suspend_cpu_usage>
<ram_max_used_busy_pct>$memory_percent</ram_max_used_busy_pct>
<ram_max_used_idle_pct>$memory_percent</ram_max_used_idle_pct>
<work_buf_min_days>0.005</work_buf_min_days>
<work_buf_additional_days>0.005</work_buf_additional_days>
</global_preferences>
END

random() { od -An -N12 -tx1 /dev/urandom | tr -d ' \n'; }
(
    email=$(random)@workers.invalid password=$(random)
    until ls account_*.xml >/dev/null 2>&1; do
        sleep 2
        key=$(timeout 60 boinccmd --unix_domain --create_account "$MUSTER_URL" "$email" "$password" "$(uname -n)" |
            sed -n 's/^account key: //p')
        [ -z "$key" ] || boinccmd --unix_domain --project_attach "$MUSTER_URL" "$key" || true
    done
) &

exec boinc --gui_rpc_unix_domain
