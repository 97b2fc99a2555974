{{- if .Values.networkPolicy.enabled }}
{{- $roles := include "muster.roles" . | fromYaml }}
{{- $servers := dict "postgres" "database" "redis" "cache" "s3" "files" }}
{{- $ports := dict "postgres" 5432 "redis" 6379 "s3" 8333 }}
{{- $guarded := keys $roles | sortAlpha }}
{{- range $server, $_ := $servers }}{{ if (get $.Values $server).bundled }}{{ $guarded = append $guarded $server }}{{ end }}{{ end }}
{{- range $name := $guarded }}
{{- $callers := ternary (list "upkeep") list (has $name (list "postgres" "s3")) }}
{{- range $caller, $role := $roles }}
{{- if or (has $name $role.calls) (has (get $servers $name) $role.needs) }}{{ $callers = append $callers $caller }}{{ end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "muster.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with $callers }}
    - ports: [{port: {{ get $ports $name | default 8402 }}}]
      from:
        {{- range . }}
        - podSelector:
            matchLabels: {{- include "muster.selector" (list $ .) | nindent 14 }}
        {{- end }}
    {{- end }}
    {{- if has $name (list "gateway" "api") }}
    - ports: [{port: public}]
    {{- end }}
    {{- if hasKey $roles $name }}
    - ports: [{port: status}]
      from:
        - podSelector:
            matchLabels: {{- include "muster.selector" (list $ "test") | nindent 14 }}
        {{- toYaml $.Values.networkPolicy.metricsFrom | nindent 8 }}
    {{- end }}
{{- end }}
{{- if .Values.workers.replicas }}
---
# Workers run submitters' programs, which must not reach the cluster or a cloud's metadata.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "muster.metadata" (list . "worker") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 8400}]
      to:
        - podSelector:
            matchLabels: {{- include "muster.selector" (list . "gateway") | nindent 14 }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]}
    {{- with .Values.workers.extraEgress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}
