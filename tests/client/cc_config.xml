<cc_config>
  <options>
    <!-- These two keep the client from calling any host but the project. -->
    <no_info_fetch>1</no_info_fetch>
    <dont_contact_ref_site>1</dont_contact_ref_site>
    <allow_multiple_clients>1</allow_multiple_clients>
    <skip_cpu_benchmarks>1</skip_cpu_benchmarks>
    <no_gpus>1</no_gpus>
    <ncpus>8</ncpus>
    <max_file_xfers_per_project>8</max_file_xfers_per_project>
  </options>
</cc_config>
