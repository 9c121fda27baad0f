# A rollback reapplies an old manifest unchanged, so a manifest cannot contain an increasing revision number.
# This ConfigMap has one key, for the current deployment. A pod of that deployment uses its start time as the
# revision and activates its version. A pod of another deployment finds no key and activates no version.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "streamflow.metadata" (list . "-revision" nil) | nindent 2 }}
data:
  {{ include "streamflow.deployment" . | quote }}: now
