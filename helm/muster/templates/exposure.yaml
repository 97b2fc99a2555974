{{- $muster := include "muster.name" . }}
{{- $hosts := dict "gateway" (urlParse .Values.project.url).hostname "api" .Values.api.host }}
{{- range $name, $host := $hosts }}
{{- $self := list $ $name }}{{ $service := (get $.Values $name).service }}{{ $isApi := eq $name "api" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" $self | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  # Keeps each caller's address.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "muster.selector" $self | nindent 4 }}
  ports:
    - name: {{ ternary "grpc" "http" $isApi }}
      port: {{ $service.port }}
      targetPort: public
      {{- if and $isApi (not $.Values.tls.apiSecret) }}
      appProtocol: kubernetes.io/h2c
      {{- end }}
{{- if and $host $.Values.ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "muster.metadata" $self | nindent 2 }}
  annotations: {{ merge dict (ternary $.Values.ingress.apiAnnotations dict $isApi) $.Values.ingress.annotations | toJson }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $.Values.ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $muster }}-{{ $name }}, port: {number: {{ $service.port }}}}}
{{- else if and $host $.Values.gatewayApi.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: {{ ternary "GRPCRoute" "HTTPRoute" $isApi }}
metadata: {{- include "muster.metadata" $self | nindent 2 }}
spec:
  parentRefs: {{ toJson $.Values.gatewayApi.parentRefs }}
  hostnames: [{{ quote $host }}]
  rules:
    - backendRefs: [{name: {{ $muster }}-{{ $name }}, port: {{ $service.port }}}]
{{- end }}
{{- end }}
