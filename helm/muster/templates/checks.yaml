{{/* Refuses values that contradict one another, and says what to do. */}}
{{- with .Values }}
{{- range $server, $outside := dict "postgres" "existingSecret" "redis" "existingSecret" "s3" "url" }}
{{- $settings := get $.Values $server }}
{{- if and $settings.bundled (get $settings $outside) }}
{{- fail (printf "%s.%s is for a server of your own: set %s.bundled=false, or remove it" $server $outside $server) }}
{{- else if not (or $settings.bundled (get $settings $outside)) }}
{{- fail (printf "%s is not bundled: set %s.%s to say where it is" $server $server $outside) }}
{{- end }}
{{- end }}
{{- if and .s3.bundled (or .s3.endpoint .s3.existingSecret .s3.downloadEndpoint) }}
{{- fail "s3.endpoint, s3.existingSecret and s3.downloadEndpoint are for a server of your own: set s3.bundled=false, or remove them" }}
{{- end }}

{{- $routed := or .ingress.enabled .gatewayApi.enabled }}
{{- $url := urlParse .project.url }}
{{- if and .ingress.enabled .gatewayApi.enabled }}
{{- fail "enable ingress or gatewayApi, not both" }}
{{- else if and (not .project.url) (or $routed (ne .gateway.service.type "ClusterIP")) }}
{{- fail "the gateway is reached from outside: set project.url to its address there" }}
{{- else if and $routed (not (has $url.path (list "" "/"))) }}
{{- fail "an Ingress or a route needs a host name to itself: remove the path from project.url" }}
{{- else if and .ingress.tlsSecret (ne $url.scheme "https") }}
{{- fail "ingress.tlsSecret is set: make project.url begin with https://" }}
{{- else if and .gatewayApi.enabled (not .gatewayApi.parentRefs) }}
{{- fail "set gatewayApi.parentRefs to the Gateway that is to carry the routes" }}
{{- else if and .api.host (not $routed) }}
{{- fail "api.host is served by an Ingress or a route: enable ingress or gatewayApi, or remove it" }}
{{- else if and (ne .api.service.type "ClusterIP") (not .tls.apiSecret) }}
{{- fail "tokens would leave the cluster in clear: set tls.apiSecret, or keep api.service.type=ClusterIP" }}
{{- else if ne (empty .backup.schedule) (empty .backup.to) }}
{{- fail "set both backup.schedule and backup.to, or neither" }}
{{- else if and .backup.restoreFrom (not .secrets.existingSecret) }}
{{- fail "a restored project needs its old keys: put the backup's secrets.env in a Secret, and set secrets.existingSecret" }}
{{- end }}

{{/* Two each for a migration and a backup. */}}
{{- $connections := 4 }}
{{- range $name, $role := include "muster.roles" $ | fromYaml }}
{{- $most := int $role.replicas }}
{{- if $role.autoscaling.enabled }}
{{- if or (lt $most 1) (gt $most (int $role.autoscaling.maxReplicas)) }}
{{- fail (printf "the %s scales up from its replicas: set them from 1 to autoscaling.maxReplicas" $name) }}
{{- else if not (dig "requests" "cpu" "" $role.resources) }}
{{- fail (printf "the %s scales by CPU: set its resources.requests.cpu" $name) }}
{{- end }}
{{- $most = int $role.autoscaling.maxReplicas }}
{{- end }}
{{- if has "database" $role.needs }}
{{- $connections = add $connections (mul (add1 $most) (int $role.databaseConnections)) }}
{{- end }}
{{- end }}
{{- if gt (int $connections) (int .postgres.connectionBudget) }}
{{- fail (printf "replicas times pool size come to %d connections in an upgrade, and the budget is %v: lower replicas or databaseConnections, or raise postgres.connectionBudget" $connections .postgres.connectionBudget) }}
{{- end }}
{{- end }}
