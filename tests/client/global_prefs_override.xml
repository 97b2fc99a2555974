<global_preferences>
  <!-- Compute even though the machine is busy with other things. -->
  <run_if_user_active>1</run_if_user_active>
  <run_on_batteries>1</run_on_batteries>
  <suspend_cpu_usage>0</suspend_cpu_usage>
  <disk_max_used_pct>100</disk_max_used_pct>
</global_preferences>
